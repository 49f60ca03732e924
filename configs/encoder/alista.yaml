arch: alista
