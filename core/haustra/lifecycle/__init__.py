"""What happens to records once they are stored: corrections, rejection, retention, deletion."""
