"""Format 3: the embedded broker's sessions, the parts of Prometheus figures, and a queue log followed like the others.

Nothing is rewritten. The new fields start empty, and the queue log's old place is read as a bookmark.
"""

TABLES = ""
