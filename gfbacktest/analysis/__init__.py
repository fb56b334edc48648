"""Statistics of finished runs. Nothing here renders a page or fits a model."""
