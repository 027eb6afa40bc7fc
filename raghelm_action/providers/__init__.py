"""The loopback proxy between a target and its model providers, which records and replays their requests.

Reading order: `proxy.py` serves a request, `calls.py` ties it to a case, `replay.py` finds its recorded
response, and `recording.py` stores it. `apis.py` and `replies.py` know the providers' formats.
"""
