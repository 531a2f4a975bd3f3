"""What the people of one picture say together: where gravity points, and where the floor is."""
