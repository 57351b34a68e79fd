"""What Haustra asks of its peers or tells them: studies, results and Storage Commitment."""
