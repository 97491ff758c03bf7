"""What hears of a run as it goes: the console, files, the curve, trackers and notifications."""
