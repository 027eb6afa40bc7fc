"""The parsers of the data that applications and providers return: messages, documents, usage and streams.

They take plain data, and raise only built-in exceptions. `targets/frameworks/` also loads this package in the
application's interpreter, so it imports only the standard library and supports Python 3.8 and later.
"""
