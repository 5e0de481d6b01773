"""What each view needs before it is fitted."""
