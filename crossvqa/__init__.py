"""Finds out whether a VQA model fails on a dataset's images or on its questions.

The public interface is what this module and `crossvqa.tasks` list in `__all__`, with the gin
names in docs/reference/gin.md. Each function loads only the libraries that it needs.
"""

import lazy_loader

from crossvqa.runtime import libraries

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

libraries.leave_memory_for_torch()
