"""The report: one offline page, with its figures and tables also saved for papers."""
