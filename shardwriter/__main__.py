"""`python -m shardwriter`, which is the command in the environment of one's choice."""

from shardwriter.cli.main import main

if __name__ == "__main__":
    main()
