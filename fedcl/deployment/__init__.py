"""A coordinator and hospitals on separate machines."""
