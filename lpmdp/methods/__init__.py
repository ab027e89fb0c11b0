"""The solution methods. Each yields ever better candidates, and only the certifier makes one a solution."""
