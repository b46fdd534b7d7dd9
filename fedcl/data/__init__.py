"""From a site's files to batches: tables, labels, splits, images and their cache."""
