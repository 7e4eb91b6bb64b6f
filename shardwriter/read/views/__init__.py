"""Examples that are cut out of records, or across them: windows of steps, and blocks of tokens."""
