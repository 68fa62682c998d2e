"""Domain discovery. `discover.py` is the way in; `partition.py` is all that scoring needs."""
