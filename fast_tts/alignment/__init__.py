"""When each word is spoken: read from the talker's attention, or else estimated from the pauses."""
