"""Pure functions from evidence to verdicts, and from verdicts to a status."""
