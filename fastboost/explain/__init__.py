"""What a forest's scores owe to each column: Shapley values, partial dependence, its splits."""
