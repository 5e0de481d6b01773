"""Files, on local disks and behind Hadoop URIs."""
