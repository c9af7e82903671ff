"""Who answers: the method interfaces, shared encoder parts, and one file for each paper.

This module imports no torch, so a method that needs none stays light.
"""

from relshot.methods.base import Method
from relshot.methods.registry import find_method, method_names

__all__ = ["Method", "find_method", "method_names"]
