"""Sound as an input: reading clips, and making a waveform or a log-mel spectrogram of each."""
