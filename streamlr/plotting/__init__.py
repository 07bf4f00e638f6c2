"""Build the view of a model, as the JSON that static/view.js renders, and HTML reports of it."""
