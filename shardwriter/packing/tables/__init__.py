"""Tables. `survey` reads the files on all cores and finds the columns' types; `tasks` then encodes them by column."""
