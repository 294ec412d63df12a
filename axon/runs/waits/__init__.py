"""The one way to wait for something from outside the run: an approval, an answer, an event or a time.

A wait is opened by an entry, which the store indexes. Whatever resolves it, in any process, leaves a message in the
inbox. Until then the host is asked, if there is one, and then the tree parks, if it can.
"""
