// The URL's fragment says what is shown, so a view can be linked to, and Back works.

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (fields) => `#${new URLSearchParams(fields)}`;
