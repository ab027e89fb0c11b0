"""Sphinx's settings for the manual."""

from pygments.lexers.special import TextLexer

import lpmdp

project = "lpmdp"
release = lpmdp.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme_options = {"page_width": "1150px"}

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3

default_role = "code"
autodoc_default_options = {"members": True, "inherited-members": "object,BaseException", "member-order": "bysource"}
autodoc_typehints = "none"
napoleon_attr_annotations = False
napoleon_custom_sections = [("Attributes", "params_style")]  # an entry may list several names


def keep_colons(app, what, name, member, options, lines):
    """Napoleon would take the text before a colon in a property's first line for its type. A comment goes first."""
    if lines and what in ("property", "attribute"):
        lines[:0] = ["..", ""]


def setup(app):
    app.connect("autodoc-process-docstring", keep_colons, priority=0)
    app.add_lexer("csv", TextLexer)
