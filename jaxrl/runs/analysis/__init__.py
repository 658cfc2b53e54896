"""What is made from finished runs: agents, new scores, summaries and reports."""
