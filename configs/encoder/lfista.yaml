arch: lfista
