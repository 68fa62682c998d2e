"""The command line: arguments, the terminal, and the tables that results are shown in."""
