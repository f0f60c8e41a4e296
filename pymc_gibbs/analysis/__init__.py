"""What can be read off an expression: linearity, sufficient statistics, coloring and repeated rows."""
