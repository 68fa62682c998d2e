"""`mdctr init`: a survey of the logs, a role for each column, and the job file that says so."""
