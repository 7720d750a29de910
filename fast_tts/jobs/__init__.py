"""Books and batches: speech that goes to files, and is checked, stored and resumed."""
