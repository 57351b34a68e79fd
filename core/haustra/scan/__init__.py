"""What every scan of the index needs: vector instructions, and cutting the top k."""
