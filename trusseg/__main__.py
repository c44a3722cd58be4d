"""`python -m trusseg`."""

from trusseg.cli import main

raise SystemExit(main())
