"""The scheduler's filters, and what they need: scenarios, quotas, volumes, devices and Pending pods."""
