"""What a network is. Plain gin finds an included file only inside a package.

The folder above has no `__init__.py`, which would hide gin-config.
"""
