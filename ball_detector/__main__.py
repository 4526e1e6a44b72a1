"""`python -m ball_detector`."""

import sys

from ball_detector.cli.main import main

sys.exit(main())
