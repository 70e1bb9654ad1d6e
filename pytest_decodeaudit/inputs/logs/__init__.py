"""Files of completions that were made elsewhere: tables, and the logs of other tools."""
