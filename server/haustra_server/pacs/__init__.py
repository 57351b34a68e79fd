"""What Haustra asks of its peers or tells them: exams, results and Storage Commitment."""
