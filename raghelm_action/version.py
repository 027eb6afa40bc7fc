"""The release number. It is not in `__init__.py`, which depends on `api.py` and so on every layer."""

__version__ = "1.2.0"
