"""The DuckDB database: its tables, and how journals and imports get into them."""
