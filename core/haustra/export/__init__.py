"""Research export: data sets that can leave the hospital."""
