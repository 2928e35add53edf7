"""What the pages show beyond the API's lists. These are operations too, under the same rules for roles and teams."""
