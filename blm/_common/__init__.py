"""Small tools that know nothing of statistics: checks of arguments, types, progress bars."""
