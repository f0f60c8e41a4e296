"""The NUTS update: its coordinates, its metric and its move."""
