"""Users' data: checked once, served in blocks of rows, and summarised in single passes."""
