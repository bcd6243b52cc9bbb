"""Looking for inputs on which a candidate and the reference disagree."""
