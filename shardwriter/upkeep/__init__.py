"""Looking after datasets once they are built: bringing an earlier build back, and removing leftovers."""
