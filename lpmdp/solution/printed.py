"""What results share."""

from abc import ABC, abstractmethod

from lpmdp.pickling import Picklable
from lpmdp.solution.page import Page


class Printed(Picklable, ABC):
    """A result that prints in a terminal and renders in a notebook."""

    @abstractmethod
    def _page(self) -> Page: ...

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()
