"""One Gaussian prior for many groups: its evidence, the search for the best, and the posteriors."""
