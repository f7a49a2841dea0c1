"""Generator of the fit's report, which is a self-contained HTML file."""
