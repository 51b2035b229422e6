// What sandboxes and calls use, and the period that a list or a total covers.

import { withQuery } from "./routes.js";

export interface Activity {
  id: string;
  kind: "sandbox" | "one-shot" | "grading" | "call";
  tenant: string;
  subject?: string;
  /** In which a call runs. */
  sandbox?: string;
  state: string;
  status: "running" | "paused" | "queued";
  cpu_ms: number;
  memory_bytes: number;
  disk_bytes: number;
  age_seconds: number;
  created_at: string;
  metadata?: Record<string, string>;
}

export interface ActivityReport {
  activity: Activity[];
  scope: "owner" | "tenant";
  /** Replicas that did not answer. */
  unreached?: string[];
}

export interface OwnerUsage {
  tenant: string;
  subject?: string;
  calls: number;
  cpu_ms: number;
  wall_ms: number;
  sandboxes: number;
}

export interface UsageReport {
  usage: OwnerUsage[];
  scope: "owner" | "tenant";
  since?: string;
  until?: string;
}

/** It includes `since`, and excludes `until`. */
export interface Period {
  since?: Date;
  until?: Date;
}

export function withPeriod(address: string, { since, until }: Period): string {
  return withQuery(address, { since: since?.toISOString(), until: until?.toISOString() });
}
