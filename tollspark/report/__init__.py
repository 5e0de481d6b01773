"""What people open: the HTML report, and exports for spreadsheets."""
