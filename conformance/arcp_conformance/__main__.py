import sys

from arcp_conformance.cli import main

sys.exit(main())
